-- Sends the requests in a file in turn, and counts the answers that hold what they should.
-- Arguments: the file, in which a NUL ends each request; a text; how often an answer has it.

local ffi = require("ffi")
ffi.cdef("typedef struct { long s, ns; } instant; int clock_gettime(int, instant *);")

local requests, threads, instant, text, times, began = {}, {}, ffi.new("instant")
sent, right, wrong, seconds = 0, 0, 0, 0

local function clock()
  ffi.C.clock_gettime(1, instant)
  return tonumber(instant.s) + tonumber(instant.ns) / 1e9
end

function setup(thread)
  table.insert(threads, thread)
end

function init(arguments)
  for each in io.open(arguments[1]):read("*a"):gmatch("(%Z+)%z") do
    table.insert(requests, each)
  end
  text, times = arguments[2], tonumber(arguments[3])
  began = clock()
end

function request()
  sent = sent + 1
  return requests[sent % #requests + 1]
end

function response(status, headers, body)
  local count, at = 0, body:find(text, 1, true)
  while at do
    count, at = count + 1, body:find(text, at + 1, true)
  end
  if status == 200 and count == times then right = right + 1 else wrong = wrong + 1 end
  -- The clock stops at the last answer, so a slow server is not charged for one that was cut off.
  seconds = clock() - began
end

function done()
  local thread = threads[1]
  print(thread:get("sent"), thread:get("right"), thread:get("wrong"), thread:get("seconds"))
end
