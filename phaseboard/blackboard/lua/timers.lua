-- Handles up to args.limit timers that are due: expired leases, ended waits and deadlines.
-- Returns how many it handled.
local CRASHED = '{"code":"crashed","message":"The worker died each time it ran this case."}'

local function expire(case)
  tell(case, '{"type":"lease_expired"}')
  -- Its worker may have begun calls, unless the lease lay with a remote agent, between requests.
  if phase_of(case).tools ~= "[]" and call("HGET", case_prefix .. case.key, "idle") ~= case.lease then
    set(case, "unread", "1")
  end
  if case.expired_lease == case.lease then -- its worker has reported back already
    put(case, "expired_lease", "")
    return "ready"
  end
  put(case, "expired_lease", case.lease)
  set(case, "crashes", string.format("%d", (case.crashes or 0) + 1))
  local culprit = case.alone and tonumber(case.crashes) >= phase_of(case).attempts
  return culprit and park(case, CRASHED) or "ready"
end

local due = call("ZRANGE", prefix .. "timers", "-inf", now_text, "BYSCORE", "LIMIT", 0, args.limit)
for _, key in ipairs(due) do
  local case = load(key)
  if case and case.status ~= "done" and case.status ~= "parked" then
    settle(case, case.status == "working" and expire(case) or "ready")
    record(case, "controller")
  else
    write("ZREM", prefix .. "timers", key)
  end
end
flush()
return answer(#due)
