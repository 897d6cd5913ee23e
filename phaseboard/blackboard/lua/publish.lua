-- Copies from SQL the workflows' tables (args.tables) and the operators' switches (args.controls).
-- With args.opening, a map of meta fields, also opens a partition that has just been emptied.
-- Writes only what differs, so that an idle system does not touch the disk.
if args.opening then
  for field, value in pairs(args.opening) do write("HSET", meta_key, field, value) end
else
  require_board()
end
for name, definition in pairs(args.tables) do
  if call("HGET", prefix .. "tables", name) ~= definition then
    write("HSET", prefix .. "tables", name, definition)
  end
end
if meta.controls ~= args.controls then write("HSET", meta_key, "controls", args.controls) end
return answer()
