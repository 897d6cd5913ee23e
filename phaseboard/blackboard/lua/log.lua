-- Reads about args.bytes of the log after args.position, which is where the archive stands.
-- While over args.busy cases move, reads nothing until there is that much, or the archive is
-- args.slack_ms behind.
-- Returns "read", or "unknown" if this Redis never wrote that position or lost what followed it;
-- then the last position read, the log's end, how far it is trimmed, and the pages.
local log_key, position = prefix .. "log", args.position
if not meta.format
  or (position ~= meta.trimmed and #call("XRANGE", log_key, position, position) == 0) then
  return answer("unknown", position, "", "", {})
end

local function busy()
  local counts, moving = call("HGETALL", prefix .. "counts"), 0
  for i = 1, #counts, 2 do
    if string.find(counts[i], " ready$") or string.find(counts[i], " working$") then
      moving = moving + counts[i + 1]
    end
  end
  return moving > args.busy
end

if args.slack_ms > 0 and position ~= meta.last and busy() then
  local oldest = call("XRANGE", log_key, "(" .. position, "+", "COUNT", 1)[1]
  if oldest and now - string.match(oldest[1], "%d+") < args.slack_ms
    and (meta.logged or 0) - (oldest[2][4] or 0) < args.bytes then
    return answer("read", position, position, meta.trimmed, {})
  end
end

local pages, size = {}, 0
while size < args.bytes and position ~= meta.last do
  local read = call("XRANGE", log_key, "(" .. position, "+", "COUNT", 16)
  if #read == 0 then return answer("unknown", position, "", "", {}) end
  for _, page in ipairs(read) do
    position, pages[#pages + 1] = page[1], page[2][2]
    size = size + #page[2][2]
  end
end
return answer("read", position, meta.last, meta.trimmed, pages)
