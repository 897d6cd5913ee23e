-- Extends by args.lease_ms each of args.leases ({key, lease}) that is still held, and notes that
-- args.worker is alive. Returns the number extended.
local FORGET_MS = 60000
local due, renewed = string.format("%d", now + args.lease_ms), 0
for _, held in ipairs(args.leases) do
  local case = load(held[1])
  if case and case.status == "working" and case.lease == held[2] and tonumber(case.due) > now then
    put(case, "due", due)
    case.leased, renewed = true, renewed + 1
  end
end
write("ZADD", prefix .. "workers", due, args.worker)
write("ZREMRANGEBYSCORE", prefix .. "workers", "-inf", now - FORGET_MS)
flush()
return answer(renewed)
