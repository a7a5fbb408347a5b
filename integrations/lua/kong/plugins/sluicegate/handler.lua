local sluicegate = require("sluicegate")

-- After authentication, which names the consumer, and just before Kong's own rate-limiting.
local Handler = { PRIORITY = 911, VERSION = "0.2.0" }

local function name_of(entity)
  return entity and (entity.username or entity.name or entity.id)
end

function Handler.access(_, conf)
  local status, body = sluicegate.check(conf, {
    consumer = name_of(kong.client.get_consumer()),
    route = name_of(kong.router.get_route()),
    service = name_of(kong.router.get_service()),
  }, kong.client.get_forwarded_ip())
  if status then
    return kong.response.exit(status, body)
  end
end

Handler.header_filter = sluicegate.header_filter
Handler.body_filter = sluicegate.body_filter
Handler.log = sluicegate.log

return Handler
