-- Keeps the line of calls that wait for one pace, args.name. Calls start args.interval_ms apart,
-- and args.at_once, if given, hold a place at the same time.
-- args.requests: {kind, ...}, each of which gets an answer of {verdict, ms, waiters}.
--   "enter" {waiter, token, hold_ms, patience_ms, first}: "start" in ms, holding a place under
--     `token`; "ask" again in ms; or go "away" for ms. `waiter` is an id, a space, and the key of
--     the case to wake, if any.
--   "leave" {token, held_ms} frees a place, "tend" renews args.holds ({token, hold_ms}), and
--     "woke" {woken, gone} says which waiters were woken, and which have ended. All three give the
--     waiters to wake, as their turn is near, and say whether any are "waiting".
-- Each request reads what those before it wrote, so nothing is queued. Every key expires.
local LEAD_MS = 1000 -- a waiter comes back this long before its turn, to be there in time
local GRACE_MS = 2000 -- one that is this late holds up nobody. It keeps its ticket.
local HOUR_MS = 3600000
local MOST = 256

require_board()
local state_key = prefix .. "pace:" .. args.name
local line = prefix .. "pace-line:" .. args.name -- waiters, by ticket
local away = prefix .. "pace-away:" .. args.name -- those of them whose case can be woken
local due = prefix .. "pace-due:" .. args.name -- all of them, by when they will next ask
local waking = prefix .. "pace-waking:" .. args.name -- by when a process was told to wake them
local held = prefix .. "pace-held:" .. args.name -- tokens, by when their place is freed
local interval_ms, at_once = args.interval_ms, args.at_once

local stored = call("HMGET", state_key, "next_ms", "ticket", "usual_ms", "moved_ms", "missed")
local next_ms = math.max(now, tonumber(stored[1]) or 0)
local last_ticket = tonumber(stored[2]) or 0
local usual_ms = tonumber(stored[3]) -- how long a place is held
local moved_ms = tonumber(stored[4]) or now
local missed = tonumber(stored[5]) or 0

local function score_at(key, index)
  return tonumber(call("ZRANGE", key, index, index, "WITHSCORES")[2])
end

local function up_to(key, score, limit)
  return call("ZRANGE", key, "-inf", score, "BYSCORE", "LIMIT", 0, limit)
end

local function remove(waiter)
  for _, key in ipairs({ line, away, due }) do call("ZREM", key, waiter) end
end

-- The places that are free, and the likely time between one place coming free and the next.
local function places()
  if not at_once then return math.huge, 1 end
  local step_ms = math.max((usual_ms or 100) / at_once, 1)
  local free = at_once - call("ZCARD", held)
  return free, free > 0 and step_ms or math.max(step_ms, now - moved_ms)
end

local function enter(request)
  local waiter = request.waiter
  local ticket_key = prefix .. "pace-ticket:" .. args.name .. ":" .. string.match(waiter, "^%S+")
  local ticket = request.first and 0
    or tonumber(call("ZSCORE", line, waiter) or call("GET", ticket_key))
  if not ticket then
    last_ticket = math.max(last_ticket + 1, now * 1000)
    ticket = last_ticket
  end
  local rank = call("ZCOUNT", line, "-inf", ticket - 1)
  local free, step_ms = places()
  local rate_ms = next_ms - now + rank * interval_ms
  local place_ms = math.max(0, rank + 1 - free) * step_ms
  local stays = math.max(rate_ms, place_ms) <= request.patience_ms

  if stays and place_ms == 0 then
    local start_ms = next_ms
    next_ms, moved_ms = start_ms + interval_ms, now
    if at_once then call("ZADD", held, start_ms + request.hold_ms, request.token) end
    remove(waiter)
    call("DEL", ticket_key)
    return { "start", math.floor(start_ms - now), {} }
  end

  local wakeable, ms = string.sub(waiter, -1) ~= " ", rate_ms - LEAD_MS
  if stays then
    ms = math.max(5, math.min(place_ms / 4, 20 * (rank + 1 - free)))
  elseif place_ms > 0 and wakeable then
    -- It will be woken. Its timer is for when every process that would do so has died.
    local freed_ms = (score_at(held, 0) or now) - now
    ms = math.max(ms, math.min(freed_ms + rank * math.max(step_ms, 1000), HOUR_MS))
  elseif place_ms > 0 then
    ms = math.max(ms, math.min(place_ms / 4, 100 * (rank + 1 - free)))
  end
  ms = math.ceil(math.max(ms, 1))
  call("ZADD", line, ticket, waiter)
  call("ZADD", due, now + ms, waiter)
  if wakeable and not stays then
    call("ZADD", away, ticket, waiter)
  else
    call("ZREM", away, waiter)
  end
  if not stays then call("SET", ticket_key, ticket, "PX", ms + HOUR_MS) end
  return { stays and "ask" or "away", ms, {} }
end

local function to_wake()
  local free, step_ms = places()
  -- Two more for each that failed to come, so that a run of cancelled cases is soon passed.
  local near = math.min(free + math.floor(LEAD_MS / step_ms) + 2 * missed, MOST)
  if interval_ms > 0 then
    near = math.min(near, math.floor((now + LEAD_MS - next_ms) / interval_ms) + 1)
  end
  missed = 0
  local waiters = up_to(waking, now - GRACE_MS, MOST) -- whoever was to wake them has failed
  local last = near > 0 and (score_at(line, near - 1) or "+inf") or -1
  for _, waiter in ipairs(up_to(away, last, MOST)) do
    call("ZREM", away, waiter)
    if tonumber(call("ZSCORE", due, waiter)) > now + LEAD_MS then -- or its own timer will do
      call("ZADD", due, now, waiter)
      waiters[#waiters + 1] = waiter
    end
  end
  for _, waiter in ipairs(waiters) do call("ZADD", waking, now, waiter) end
  return waiters
end

for _, hold in ipairs(args.holds) do call("ZADD", held, now + hold[2], hold[1]) end
call("ZREMRANGEBYSCORE", held, "-inf", now)
for _, waiter in ipairs(up_to(due, now - GRACE_MS, 8 * MOST)) do
  remove(waiter)
  missed = missed + 1
end

local answers = {}
for i, request in ipairs(args.requests) do
  if request.kind == "enter" then
    answers[i] = enter(request)
  else
    if request.kind == "leave" and call("ZREM", held, request.token) == 1 then
      moved_ms = now
      local held_ms = request.held_ms
      if held_ms then usual_ms = 0.8 * (usual_ms or held_ms) + 0.2 * held_ms end
    end
    for _, waiter in ipairs(request.woken or {}) do call("ZREM", waking, waiter) end
    for _, waiter in ipairs(request.gone or {}) do
      remove(waiter)
      missed = missed + 1
    end
    answers[i] = { call("EXISTS", line, waking) > 0 and "waiting" or "empty", 0, to_wake() }
  end
end

call("HSET", state_key, "next_ms", next_ms, "ticket", last_ticket)
call("HSET", state_key, "moved_ms", moved_ms, "missed", missed)
if usual_ms then call("HSET", state_key, "usual_ms", usual_ms) end
local busy_until = math.max(next_ms, score_at(due, -1) or 0, score_at(held, -1) or 0)
for _, key in ipairs({ state_key, line, away, due, waking, held }) do
  call("PEXPIRE", key, math.ceil(busy_until - now) + HOUR_MS)
end
return answer(answers)
