-- Lists the commands that the user's ACL does not allow, or that the server lacks.

return function(args)
  local refused = {}
  for name, words in pairs(args.commands) do
    local exists, is_allowed = pcall(redis.acl_check_cmd, unpack(words))
    if not (exists and is_allowed) then refused[#refused + 1] = name end
  end
  return {refused = refused}
end
