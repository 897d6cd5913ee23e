-- Brings the cases args.keys, which are whole Redis keys, from format 1 to 2. Safe to repeat.
-- With args.format, which comes last, marks the partition as upgraded.
for _, key in ipairs(args.keys) do
  local heard = prefix .. "heard:" .. string.sub(key, #prefix + #"case:" + 1)
  local called = call("HGET", key, "status") == "working"
  for _, field in ipairs(call("HKEYS", key)) do
    if string.sub(field, 1, 6) == "heard:" then
      write("SADD", heard, string.sub(field, 7))
      write("HDEL", key, field)
    end
    called = called or string.sub(field, 1, 5) == "call:"
  end
  -- Only a worker can tell how its calls hold it.
  if called then write("HSET", key, "marked", "1", "unread", "1") end
end
if args.format then write("HSET", meta_key, "format", args.format) end
return answer()
