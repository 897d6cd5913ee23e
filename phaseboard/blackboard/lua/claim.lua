-- Leases up to args.limit ready cases to args.agent, under args.lease for args.lease_ms.
-- It stops at the case that brings their fields to args.bytes.
-- args.queues: {table, phase} pairs. With args.suspects, takes only cases that crashed twice, and
-- a sixteenth of those, so that their batches shrink until the culprit is alone.
-- Returns "claimed", or "wrong_agent" with the refusal logged; then the controls, whether
-- suspects wait, and the cases' fields, with their keys, as JSON.
local controls = cjson.decode(meta.controls)
local claimed, suspects_wait, bytes = {}, 0, 0
local due = string.format("%d", now + args.lease_ms)

-- An agent may serve many phases, and most have nothing waiting.
local queues = {}
for _, queue in ipairs(args.queues) do
  queue.suspects = call("XLEN", queue_key(queue[1], queue[2], true))
  if queue.suspects + call("XLEN", queue_key(queue[1], queue[2])) > 0 then
    queues[#queues + 1] = queue
  end
end

for _, queue in ipairs(queues[1] and queues or args.queues) do
  local phase = table_of(queue[1]).phases[queue[2]]
  if phase.agent ~= args.agent and not (phase.former and phase.former[args.agent]) then
    log("", 0, 0, args.agent, nil, { cjson.encode({
      type = "refusal", code = "wrong_agent", table = queue[1], phase = queue[2] }) })
    flush()
    return answer("wrong_agent", meta.controls, 0, "[]")
  end
end

local function take(table_name, phase, stream, limit)
  local queued = call("XRANGE", stream, "-", "+", "COUNT", limit)
  local before, timers, taken = #claimed, {}, 0
  for i = 1, #queued do
    if bytes >= args.bytes then break end
    taken = i
    local key = queued[i][2][2]
    local case_key = case_prefix .. key
    local flat = call("HGETALL", case_key)
    local case = { key = key, table = "", current_phase = "", status = "", run = "", version = "",
      visit = "", entered = "", input = "" } -- Named now, so that the table need not grow.
    for j = 1, #flat, 2 do
      local value = flat[j + 1]
      case[flat[j]], bytes = value, bytes + #value
    end
    -- A cancel or a deadline may have moved the case since it was queued.
    if case.status == "ready" and case.current_phase == phase and case.table == table_name
      and not cases[key] then
      cases[key], claimed[#claimed + 1] = case, case
      writes[#writes + 1] = { "HSET", case_key, "status", "working", "lease", args.lease, "due", due }
      if case.marked then
        write("HSET", case_key, "woken", "", "alone", args.suspects and limit == 1 and "1" or "")
      end
      timers[#timers + 1] = due
      timers[#timers + 1] = key
    end
  end
  in_chunks("ZADD", prefix .. "timers", timers)
  count(table_name, phase, "ready", before - #claimed)
  count(table_name, phase, "working", #claimed - before)
  if taken > 0 then write("XTRIM", stream, "MAXLEN", call("XLEN", stream) - taken) end
end

for _, queue in ipairs(queues) do
  local table_name, phase, suspects = queue[1], queue[2], queue.suspects
  if not controls.paused[table_of(table_name).name .. "/" .. phase] then
    if suspects > 0 then suspects_wait = 1 end
    local limit = args.limit - #claimed
    if args.suspects then
      limit = (suspects > 0 and #claimed == 0) and math.min(limit, math.ceil(suspects / 16)) or 0
    end
    if limit > 0 then take(table_name, phase, queue_key(table_name, phase, args.suspects), limit) end
  end
end
flush()
return answer("claimed", meta.controls, suspects_wait, claimed[1] and cjson.encode(claimed) or "[]")
