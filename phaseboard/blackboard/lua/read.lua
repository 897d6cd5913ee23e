-- Reads the cases args.keys, up to the one that brings their fields to args.bytes.
-- With args.brief, only their runs, and all of them.
-- Returns the log position up to which cases have been removed, then a list per key that it read.
require_board()
local found, bytes = {}, 0
for i, key in ipairs(args.keys) do
  key = prefix .. "case:" .. key
  if args.brief then
    found[i] = call("HMGET", key, "run")
  else
    local flat = call("HGETALL", key)
    found[i] = flat
    for j = 2, #flat, 2 do bytes = bytes + #flat[j] end
    if bytes >= args.bytes then break end
  end
end
return answer(meta.trimmed, found)
