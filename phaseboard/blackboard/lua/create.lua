-- Puts accepted cases on the board, unless they are there already.
-- args.cases: {key, run, table, input, actor, events}, and `fields` for one rebuilt from SQL.
-- A finished run leaves no trace here, so a late caller is fenced instead:
--   args.generation, for a first creation: nobody has created any case again since it was read.
--   args.trimmed, for any other: no case has been removed since SQL was read.
-- Returns "placed" or, with nothing written, "stale"; then the generation.
local again = args.trimmed ~= nil
if (again and args.trimmed ~= meta.trimmed) or (not again and args.generation ~= meta.generation) then
  return answer("stale", meta.generation)
end

for _, given in ipairs(args.cases) do
  local old = load(given.key)
  if not old or tonumber(old.run) < given.run then
    if old then
      write("DEL", prefix .. "case:" .. given.key, prefix .. "heard:" .. given.key)
      count(old.table, old.current_phase, old.status, -1)
    end
    local case = track(given.key, {})
    put(case, "input", given.input)
    put(case, "run", string.format("%d", given.run))
    set(case, "table", given.table)
    tell(case, given.events)
    if given.fields then
      for field, value in pairs(given.fields) do
        if value ~= "" then put(case, field, value) end
      end
      case.was_holds = case.holds
      set(case, "unread", "1")
      put(case, "approved_tools", phase_of(case).tools)
      -- A waiting case runs again, and finds out by itself whether it still has to wait.
      settle(case, given.fields.status == "parked" and "parked" or "ready")
    else
      case.current_phase, case.version, case.visit, case.entered = "initial", 0, 0, now
      case.lap = "0"
      move(case, table_of(given.table).start)
      -- It may have been on the board before, or inherit calls from an earlier run.
      if again and not args.own then set(case, "unread", "1") end
      settle(case, "ready")
    end
    record(case, given.actor)
  end
end
-- Were the generation to move for args.own cases too, two writers would keep each other stale.
if again and not args.own and #entries > 0 then
  meta.generation = args.next_generation
  write("HSET", meta_key, "generation", meta.generation)
end
flush()
return answer("placed", meta.generation)
