-- Dead-letters bodies that are not on the stream: bad intake lines, and buffered events.
--include stream/letters.lua

for i, letter in ipairs(args.letters) do
  write_letter(body_at(i), letter.reason, {sink = letter.sink, event = letter.event})
end
