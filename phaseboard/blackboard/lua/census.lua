-- Returns the generation, the number of cases per "table phase status", and the live workers.
require_board()
local workers = call("ZRANGE", prefix .. "workers", now_text, "+inf", "BYSCORE")
return answer(meta.generation, call("HGETALL", prefix .. "counts"), workers)
