-- Tells cases what happened in SQL, once per outbox row.
-- args.signals: {id, key, kind, actor, name?, payload?, ended?} where kind is
--   "wake", "cancel", "resume" (a parked case goes on) or "note" (only for the log).
-- `ended` says that SQL has no unfinished case of that key, so there is only the log to write.
-- Returns the ids of those whose case is not on the board, with nothing written for them.
local function hear(case, signal)
  put(case, "heard:" .. signal.id, "1")
  if signal.name then set(case, "signal:" .. signal.name, signal.payload) end
  local status = case.status
  if signal.kind == "cancel" then
    set(case, "cancel", signal.payload)
    if status ~= "working" and phase_of(case).undo then settle(case, "ready") end
  elseif signal.kind == "wake" then
    if status == "waiting" then settle(case, "ready") end
    -- The turn under way may be about to wait for just this.
    if status == "working" then put(case, "woken", "1") end
  elseif signal.kind == "resume" and status == "parked" then
    start_afresh(case)
    settle(case, "ready")
  end
  record(case, signal.actor, signal.id)
end

local missing = {}
for _, signal in ipairs(args.signals) do
  local case = load(signal.key)
  if case and case.status ~= "done" then
    if call("HEXISTS", prefix .. "case:" .. signal.key, "heard:" .. signal.id) == 0 then
      hear(case, signal)
    end
  elseif case or signal.ended or signal.key == "" then
    log(signal.key, case and case.run or 0, 0, signal.actor, nil, nil, signal.id)
  else
    missing[#missing + 1] = signal.id
  end
end
flush()
return answer(missing)
