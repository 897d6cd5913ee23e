-- Shared by the scripts that change cases: load, move, settle, record, then `flush` once.
require_board()

-- Most cases never have any of these, so they are read only once the field "marked" is set.
local RARE = {
  "deadline", "cancel", "woken", "crashes", "alone", "expired_lease", "attempt", "stalls",
  "waiting_on", "problem", "approval", "unread", "told", "open_calls", "left_open", "ending",
}
local IS_RARE = {}
for i = 1, #RARE do IS_RARE[RARE[i]] = true end
local CANCELLED = '{"code":"cancelled","message":"The case was cancelled."}'
local OVERDUE = '{"code":"deadline","message":"The deadline of the phase passed."}'
local STANDS = '{"code":"effect_stands","message":"The deadline of the phase passed, but a call has '
  .. 'taken effect. An approver may end the case as it is, or retry it."}'

local case_prefix = prefix .. "case:"
local tables, cases, touched, entries, finished, settled = {}, {}, {}, {}, {}, {}

local function table_of(name)
  local found = tables[name]
  if not found then
    found = cjson.decode(call("HGET", prefix .. "tables", name) or lost())
    tables[name] = found
  end
  return found
end

local function phase_of(case) return table_of(case.table).phases[case.current_phase] end

local function queue_key(table_name, phase, suspect)
  return prefix .. (suspect and "suspects:" or "queue:") .. table_name .. ":" .. phase
end

local function track(key, case)
  case.key, case.fields, case.size = key, { "HSET", case_prefix .. key, 0, 0, 0, 0, 0, 0 }, 2
  case.was_phase, case.was_status, case.was_holds = case.current_phase, case.status, case.holds
  cases[key], touched[#touched + 1] = case, case
  return case
end

-- An empty field reads as absent, so that one HSET can both set and clear.
local function load(key)
  if cases[key] then return cases[key] end
  local read = call("HMGET", case_prefix .. key,
    "table", "current_phase", "status", "version", "run", "visit", "entered", "lease", "due",
    "marked", "lap", "ledger", "holds")
  if not read[1] then return nil end
  local case = {
    table = read[1], current_phase = read[2], status = read[3], version = read[4], run = read[5],
    visit = read[6], entered = read[7], lease = read[8], due = read[9], marked = read[10],
    lap = read[11], ledger = read[12], holds = read[13] ~= "" and read[13],
    -- Named now, so that the table need not grow.
    key = false, fields = false, size = false, was_phase = false, was_status = false,
    was_holds = false, changes = false, events = false,
  }
  if case.marked then
    read = call("HMGET", case_prefix .. key, unpack(RARE))
    for i = 1, #RARE do
      if read[i] and read[i] ~= "" then case[RARE[i]] = read[i] end
    end
  end
  return track(key, case)
end

-- `put` changes only the board. `set` also reaches the log, from which the case can be rebuilt.
local function put(case, field, value)
  if IS_RARE[field] and not case.marked then put(case, "marked", "1") end
  local fields, size = case.fields, case.size
  fields[size + 1], fields[size + 2], case.size = field, value, size + 2
  case[field] = value ~= "" and value or nil
end

local function set(case, field, value)
  put(case, field, value)
  case.changes = case.changes or {}
  case.changes[field] = value
end

local function clear(case, field)
  if case[field] then set(case, field, "") end
end

-- Lua hashes every string that it makes, so long ones are gathered and never joined.
local function tell(case, events)
  if not events then return end
  local told = case.events
  if told then told[#told + 1] = events else case.events = { events } end
end

local function log(key, run, version, actor, changes, events, outbox_id)
  entries[#entries + 1] =
    { key, tonumber(run), tonumber(version), actor, changes or false, events or false, outbox_id }
end

local function record(case, actor, outbox_id)
  if (case.holds or "") ~= (case.was_holds or "") then
    set(case, "holds", case.holds or "")
    case.was_holds = case.holds
  end
  put(case, "version", string.format("%d", case.version + 1))
  log(case.key, case.run, case.version, actor, case.changes, case.events, outbox_id)
  case.changes, case.events = nil, nil
end

local function start_deadline(case)
  local allowed_ms = phase_of(case).deadline_ms
  if allowed_ms then
    set(case, "deadline", string.format("%d", now + allowed_ms))
  else
    clear(case, "deadline")
  end
end

local function start_afresh(case)
  clear(case, "attempt")
  clear(case, "stalls")
  clear(case, "crashes")
  clear(case, "problem")
  clear(case, "ending")
  start_deadline(case)
end

-- The field `holds` has a word for each way in which the case's calls keep it from moving:
--   open: it may not move. stoppable: only along its undo edge, to a phase with an agent.
--   stands: a done call of this phase keeps it from giving up into a final phase.
--   ahead: a cancel waits until it has reached the calls that Redis lost. unreached: so does its end.
local function holds(case, word) return case.holds and string.find(case.holds, word, 1, true) end

local function is_final(case, phase) return table_of(case.table).phases[phase].final end

local function behind(case)
  return case.unread or (case.told and tonumber(case.told) > tonumber(case.ledger or 0))
end

local function held_open(case, to)
  return holds(case, "open")
    or (holds(case, "stoppable") and (to ~= phase_of(case).undo or is_final(case, to)))
end

local function held_standing(case, to)
  return (holds(case, "stands") or holds(case, "unreached")) and is_final(case, to)
end

local function has_unknown_outcome(problem)
  return problem and string.find(problem, '{"code":"outcome_unknown"', 1, true) == 1
end

-- Only a phase on a loop keeps count of its laps. A run from format 1 has none.
local function count_lap(case, to)
  local lap = "1"
  if phase_of(case).loops then
    local field = "laps:" .. to
    local before = case[field] or (case.was_status and call("HGET", case_prefix .. case.key, field))
    lap = string.format("%d", (before or 0) + 1)
    set(case, field, lap)
  end
  if lap ~= case.lap then set(case, "lap", lap) end
end

local function move(case, to)
  if case.approval then
    tell(case, '{"type":"approval_closed","id":"' .. case.approval .. '"}')
    clear(case, "approval")
  end
  if case.open_calls then
    tell(case, '{"type":"calls_left_open","keys":' .. case.open_calls .. "}")
    set(case, "left_open", case.open_calls)
    clear(case, "open_calls")
  else
    clear(case, "left_open")
  end
  tell(case, string.format('{"type":"transition","from":"%s","to":"%s","ms":%d}',
    case.current_phase, to, math.max(0, now - case.entered)))
  set(case, "current_phase", to)
  set(case, "visit", string.format("%d", case.visit + 1))
  set(case, "entered", now_text)
  put(case, "approved_tools", phase_of(case).tools)
  start_afresh(case)
  if case.lap then count_lap(case, to) end
  -- The calls that Redis lost may be of this phase, which only a worker can tell.
  if holds(case, "ahead") or holds(case, "unreached") then
    set(case, "unread", "1")
  else
    case.holds = false
  end
end

local function park(case, problem)
  set(case, "problem", problem)
  tell(case, '{"type":"parked","reason":' .. problem .. "}")
  return "parked"
end

-- The field `cancel` lists the phases, if any, that the case must pass before it turns back.
local function cancel_due(case)
  return case.cancel and phase_of(case).undo and not holds(case, "ahead")
    and not string.find(case.cancel, " " .. case.current_phase .. " ", 1, true)
end

-- True if it has taken its undo edge. Second, whether a worker must first settle its calls.
local function turn_back(case)
  if not cancel_due(case) then return false end
  local undo = phase_of(case).undo
  if behind(case) or held_open(case, undo) then return false, true end
  if not held_standing(case, undo) then
    set(case, "reason", CANCELLED)
    move(case, undo)
    return true
  end
  if holds(case, "stands") then
    tell(case, '{"type":"cancel_dropped"}')
    clear(case, "cancel")
  end
  return false
end

-- The case's new status, or nil if a worker must first settle its calls.
local function pass_deadline(case)
  local to = phase_of(case).on_deadline
  if behind(case) or (to and held_open(case, to)) then return nil end
  tell(case, '{"type":"deadline_passed"}')
  if not to then return park(case, OVERDUE) end
  if held_standing(case, to) then
    set(case, "ending", cjson.encode({ to = to, reason = OVERDUE }))
    return park(case, STANDS)
  end
  set(case, "reason", OVERDUE)
  move(case, to)
  return "ready"
end

-- Gives a case that nobody holds its status. A cancel or a passed deadline overrides the wish.
-- `leaving` says that the wish comes from a turn which knew of them.
local function settle(case, status, waiting_on, wake_at, leaving)
  local turned, held = turn_back(case)
  if turned then
    status = "ready"
  elseif status ~= "parked" and case.deadline and tonumber(case.deadline) <= now then
    local passed = pass_deadline(case)
    status, held = passed or status, held or not passed
  end
  if held and not leaving and status == "waiting" then status = "ready" end
  -- A remote agent may never come, so the API is asked to do what needs no agent.
  if phase_of(case).remote and status == "ready" and (held or case.ending or behind(case)) then
    write("SADD", prefix .. "unsettled", case.key)
  end
  if phase_of(case).final then
    status = "done"
    if case.ledger then set(case, "ledger", case.ledger) end -- for the archive's check
  end
  set(case, "status", status)
  case.due = nil
  if status == "waiting" then
    set(case, "waiting_on", waiting_on)
    case.due = wake_at
  else
    clear(case, "waiting_on")
  end
  case.placed = true
end

local function in_chunks(command, key, values)
  for i = 1, #values, 1000 do
    write(command, key, unpack(values, i, math.min(i + 999, #values)))
  end
end

local counts = {}
local function count(table_name, phase, status, change)
  local group = table_name .. " " .. phase .. " " .. status
  counts[group] = (counts[group] or 0) + change
end

local function flush()
  local timers, stopped = {}, {}
  for i = 1, #touched do
    local case = touched[i]
    if case.size > 2 then
      local status = case.status
      count(case.table, case.current_phase, status, 1)
      if case.was_status then count(case.table, case.was_phase, case.was_status, -1) end
      if case.placed then
        if status == "ready" then
          -- From its second crash on, a case may be what kills its worker.
          local suspect = case.crashes and tonumber(case.crashes) >= 2
          write("XADD", queue_key(case.table, case.current_phase, suspect), "*", "key", case.key)
        else
          settled[#settled + 1] = case.key
          if status == "done" then finished[#finished + 1] = case.run .. " " .. case.key end
        end
      end
      if case.placed or case.leased then
        -- One timer per case serves its lease, its wake-up and its deadline.
        local at = case.due
        if (status == "ready" or status == "waiting") and tonumber(case.deadline or 0) > now then
          at = math.min(at or math.huge, case.deadline)
        end
        if at then
          timers[#timers + 1] = at
          timers[#timers + 1] = case.key
        elseif case.was_status then
          stopped[#stopped + 1] = case.key
        end
      end
      if case.drop then in_chunks("HDEL", case_prefix .. case.key, case.drop) end
      local fields = case.fields
      for unused = case.size + 1, 8 do fields[unused] = nil end
      if case.size <= 1002 then
        writes[#writes + 1] = fields
      else -- A rebuilt case may have more fields than one call can take.
        table.remove(fields, 1)
        in_chunks("HSET", table.remove(fields, 1), fields)
      end
    end
  end
  in_chunks("ZADD", prefix .. "timers", timers)
  in_chunks("ZREM", prefix .. "timers", stopped)
  for group, change in pairs(counts) do
    if change ~= 0 then write("HINCRBY", prefix .. "counts", group, change) end
  end
  if #entries > 0 then
    -- The id holds the time, so that a Redis which lost its tail never issues an id again.
    local ms, sequence = string.match(meta.last, "(%d+)-(%d+)")
    local id = tonumber(ms) < now and now_text .. "-0" or string.format("%s-%d", ms, sequence + 1)
    local page, logged = cjson.encode({ now, entries }), meta.logged or 0 -- in bytes, so far
    write("XADD", prefix .. "log", id, "entries", page, "after", logged)
    write("HSET", meta_key, "last", id, "logged", logged + #page)
    if #finished > 0 then
      write("XADD", prefix .. "finished", id, "keys", table.concat(finished, "\n"))
    end
  end
  if #settled > 0 then write("PUBLISH", prefix .. "settled", table.concat(settled, "\n")) end
end
