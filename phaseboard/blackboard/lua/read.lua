-- Reads the cases args.keys. With args.brief, only their runs.
-- Returns the log position up to which cases have been removed, then a list per key.
require_board()
local found = {}
for i, key in ipairs(args.keys) do
  key = prefix .. "case:" .. key
  found[i] = args.brief and call("HMGET", key, "run") or call("HGETALL", key)
end
return answer(meta.trimmed, found)
