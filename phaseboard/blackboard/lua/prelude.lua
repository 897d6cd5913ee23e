-- Put before every script. KEYS[1] is the partition's meta hash, and every other key shares its
-- hash tag. ARGV[1] is one MessagePack map, `args`. Every answer starts with the time.
-- Redis does not undo a script that fails halfway, so writes queue up until `answer`.
local meta_key = KEYS[1]
local prefix = string.sub(meta_key, 1, -5)
local args = cmsgpack.unpack(ARGV[1])
local call = redis.call

local meta = {}
do
  local flat = call("HGETALL", meta_key)
  for i = 1, #flat, 2 do meta[flat[i]] = flat[i + 1] end
end

-- The one place that reads a clock. Only the test kit sets an offset.
local now
do
  local time = call("TIME")
  now = time[1] * 1000 + math.floor(time[2] / 1000) + (meta.clock_offset_ms or 0)
end
local now_text = string.format("%d", now)

local writes = {}
local function write(...) writes[#writes + 1] = { ... } end

local function answer(...)
  for i = 1, #writes do call(unpack(writes[i])) end
  return { now, ... }
end

local function lost() error({ err = "BOARDLOST the partition is not on this Redis" }) end

local function require_board()
  if not meta.format then lost() end
end
