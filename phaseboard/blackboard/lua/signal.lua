-- Tells cases what happened in SQL, once per outbox row.
-- args.signals: {id, key, kind, actor, name?, payload?, ledger?, ended?} where kind is "wake",
--   "cancel", "resume" (a parked case goes on, or takes the `ending` in the payload), "report" (of a
--   call's outcome) or "note" (only for the log). `ledger` is how many rows the case has there.
-- `ended` says that SQL has no unfinished case of that key, so there is only the log to write.
-- Returns the ids of those whose case is not on the board, with nothing written for them.
local function keep(case, name, payload)
  set(case, "signal:" .. name, payload)
  -- The engine's own have a colon in their names, and come once.
  if not string.find(name, ":", 1, true) then
    set(case, string.format("sent:%d:%s", case.version + 1, name), payload)
  end
end

local function hear(case, signal)
  if signal.name then keep(case, signal.name, signal.payload) end
  if signal.ledger and signal.ledger > tonumber(case.told or 0) then
    set(case, "told", string.format("%d", signal.ledger))
  end
  local status, kind = case.status, signal.kind
  if kind == "cancel" then
    set(case, "cancel", signal.payload)
    if status ~= "working" and phase_of(case).undo then settle(case, "ready") end
  elseif kind == "wake" or kind == "report" then
    if status == "waiting" then settle(case, "ready") end
    -- The turn under way may be about to wait for just this.
    if status == "working" then put(case, "woken", "1") end
    if kind == "report" and status == "parked" and has_unknown_outcome(case.problem) then
      clear(case, "problem")
      settle(case, "ready")
    end
  elseif kind == "resume" and status == "parked" then
    start_afresh(case)
    if signal.payload then
      set(case, "ending", signal.payload)
      clear(case, "deadline")
    end
    settle(case, "ready")
  end
  record(case, signal.actor, signal.id)
end

local missing = {}
for _, signal in ipairs(args.signals) do
  local case = load(signal.key)
  if case and case.status ~= "done" then
    local heard = prefix .. "heard:" .. signal.key
    if call("SISMEMBER", heard, signal.id) == 0 then
      write("SADD", heard, signal.id)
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
