-- Dead-letters bodies that are not on the stream: bad intake lines, and buffered events.
--include stream/letters.lua
--include stream/waiting.lua

if args.can_wait and not has_room_for_letters() then return {added = false} end
for i, letter in ipairs(args.letters) do
  local replay = {sink = letter.sink, event = letter.event, subject = letter.subject}
  write_letter(body_at(i), letter.reason, replay, nil, letter.sink and {letter.sink})
end
return {added = true}
