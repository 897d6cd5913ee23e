-- Leases, under args.lease for args.lease_ms, up to args.limit ready cases of remote phases whose
-- calls must be settled. Only those of args.tables, a set. Their entries stay in their queues.
-- Returns the controls, then a list for each case: its key and its fields.
local taken, due = {}, string.format("%d", now + args.lease_ms)
for _, key in ipairs(call("SRANDMEMBER", prefix .. "unsettled", args.limit)) do
  local case = load(key)
  local ready = case and case.status == "ready" and phase_of(case).remote
  if ready and args.tables[case.table] then
    taken[#taken + 1] = { key, call("HGETALL", case_prefix .. key) }
    put(case, "status", "working")
    put(case, "lease", args.lease)
    put(case, "due", due)
    if case.woken then put(case, "woken", "") end
    case.leased = true
  end
  if not ready or args.tables[case.table] then write("SREM", prefix .. "unsettled", key) end
end
flush()
return answer(meta.controls, taken)
