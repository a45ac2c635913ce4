-- Which of these commands the user's ACL does not allow, or the server lacks.

local refused = {}
for name, words in pairs(args.commands) do
  local exists, allowed = pcall(redis.acl_check_cmd, unpack(words))
  if not (exists and allowed) then refused[#refused + 1] = name end
end
return {refused = refused}
