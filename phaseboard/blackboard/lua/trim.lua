-- Forgets the log up to args.position, which SQL now holds, and the runs that finished in it.
-- Does nothing if that position has been trimmed already.
require_board()
local position = args.position
if #call("XRANGE", prefix .. "log", position, position) == 0 then return answer() end

local counts = {}
for _, page in ipairs(call("XRANGE", prefix .. "finished", "-", position)) do
  for run, key in string.gmatch(page[2][2], "(%d+) ([^\n]+)") do
    local case_key = prefix .. "case:" .. key
    local case = call("HMGET", case_key, "run", "table", "current_phase")
    if case[1] == run then
      local group = case[2] .. " " .. case[3] .. " done"
      counts[group] = (counts[group] or 0) - 1
      write("DEL", case_key, prefix .. "heard:" .. key)
    end
  end
end
for group, change in pairs(counts) do write("HINCRBY", prefix .. "counts", group, change) end

local ms, sequence = string.match(position, "(%d+)-(%d+)")
local after = string.format("%s-%d", ms, sequence + 1)
write("XTRIM", prefix .. "log", "MINID", after)
write("XTRIM", prefix .. "finished", "MINID", after)
write("HSET", meta_key, "trimmed", position)
return answer()
