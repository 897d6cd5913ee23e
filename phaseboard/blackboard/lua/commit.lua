-- Ends or records the turns of leased cases. Each is checked, then written whole or not at all.
-- args.commits: {key, lease, agent, phase, kind, fields?, events?, holds?, drop?, leaving?} where
-- kind is "move" (to, gives_up?), "wait" (waiting_on, delay_ms?), "park" (problem), "release" (the
-- case is ready again) or "note" (keeps the lease). `drop` lists fields that a move deletes.
-- `notes` is how many notes the turn has committed before.
-- args.request names this call: if it comes again within args.receipt_ms, so does its answer.
-- Returns a word per commit: "committed", or a refusal that is logged and moves nothing.
local receipt_key = prefix .. "receipt:" .. args.request
local receipt = call("GET", receipt_key)
if receipt then return answer(cmsgpack.unpack(receipt)) end

local function objection(case, commit)
  if not case or case.status ~= "working" or case.lease ~= commit.lease
    or tonumber(case.due) <= now then
    return "lease_lost"
  end
  -- A Redis that was wound back within the turn has its lease, but not all that it has stored.
  if commit.notes and (case.noted or call("HGET", case_prefix .. case.key, "noted"))
    ~= commit.lease .. " " .. commit.notes then
    return "lease_lost"
  end
  local phase = phase_of(case)
  local its_agent = phase.agent == commit.agent or (phase.former and phase.former[commit.agent])
  if case.current_phase ~= commit.phase or not its_agent then return "wrong_phase" end
  if commit.kind ~= "move" then return nil end
  if not phase.edges[commit.to] then return "illegal_transition" end
  if case.unread then return "open_call" end
  if commit.holds and (commit.holds ~= "stands" or commit.gives_up) then
    local seen = { table = case.table, current_phase = case.current_phase, holds = commit.holds }
    if held_open(seen, commit.to) then return "open_call" end
    if (commit.gives_up or holds(seen, "unreached")) and held_standing(seen, commit.to) then
      return "effect_stands"
    end
  end
end

local function refuse(case, commit, code)
  log(commit.key, case and case.run or 0, 0, commit.agent, nil, { '{"type":"refusal","code":"' .. code
    .. '","phase":' .. cjson.encode(commit.phase) .. ',"attempted":'
    .. cjson.encode(commit.to or commit.kind) .. ',"unrecorded":[' .. (commit.events or "") .. "]}" })
  -- A worker that comes back did not crash. It was slow, or Redis was away.
  if case and code == "lease_lost" then
    if case.expired_lease == commit.lease and case.crashes then
      put(case, "crashes", string.format("%d", case.crashes - 1))
      put(case, "expired_lease", "")
    elseif case.status == "working" and case.lease == commit.lease then
      put(case, "expired_lease", commit.lease)
    end
  end
end

local function apply(case, commit)
  if commit.fields then
    for field, value in pairs(commit.fields) do set(case, field, value) end
  end
  tell(case, commit.events)
  case.holds = commit.holds or false
  if commit.kind == "move" then
    -- A cancel that came during the turn takes the undo edge instead.
    if not turn_back(case) then move(case, commit.to) end
    if commit.drop then
      case.drop = commit.drop
      for _, field in ipairs(commit.drop) do case.changes[field] = "" end
    end
    settle(case, "ready")
  elseif commit.kind == "park" then
    -- A late worker may have told the outcome during the turn.
    local told = case.told and not case.unread and behind(case)
    settle(case, told and has_unknown_outcome(commit.problem) and "ready" or park(case, commit.problem))
  elseif commit.kind == "wait" then
    local wake_at = commit.delay_ms and now + commit.delay_ms
    settle(case, case.woken and "ready" or "waiting", commit.waiting_on, wake_at, commit.leaving)
  elseif commit.kind == "release" then
    settle(case, "ready")
  else
    put(case, "noted", commit.lease .. " " .. ((commit.notes or 0) + 1))
  end
  record(case, commit.agent)
end

local verdicts = {}
for i, commit in ipairs(args.commits) do
  local case = load(commit.key)
  local code = objection(case, commit)
  if code then refuse(case, commit, code) else apply(case, commit) end
  verdicts[i] = code or "committed"
end
flush()
write("SET", receipt_key, cmsgpack.pack(verdicts), "PX", args.receipt_ms)
return answer(verdicts)
