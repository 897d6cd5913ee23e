-- Passes the case args.key from the lease args.from to the lease args.to, which lasts args.ms.
-- A remote agent's request takes the lease this way and gives it back, so requests never overlap.
-- args.queues: the {table, phase} pairs of whoever asks. args.notes, if given, is kept as "turn".
-- Returns "handed", the controls and the case's fields. Or, with nothing written: "busy" if
-- args.to has the case already, "wrong_agent" or "lease_lost".
require_board()
local case_key = prefix .. "case:" .. args.key
local status, lease, due, table_name, phase =
  unpack(call("HMGET", case_key, "status", "lease", "due", "table", "current_phase"))
if status ~= "working" or tonumber(due) <= now or (lease ~= args.from and lease ~= args.to) then
  return answer("lease_lost", "", {})
end

local allowed = false
for _, queue in ipairs(args.queues) do
  allowed = allowed or (queue[1] == table_name and queue[2] == phase)
end
if not allowed then return answer("wrong_agent", "", {}) end
if lease ~= args.from then return answer("busy", "", {}) end

due = string.format("%d", now + args.ms)
write("HSET", case_key, "lease", args.to, "due", due)
write("ZADD", prefix .. "timers", due, args.key)
if args.notes then write("HSET", case_key, "turn", args.notes, "idle", args.to) end
return answer("handed", meta.controls, call("HGETALL", case_key))
