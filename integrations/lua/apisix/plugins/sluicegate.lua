local core = require("apisix.core")
local sluicegate = require("sluicegate")

local defaults = sluicegate.DEFAULTS

local plugin = {
  name = "sluicegate",
  version = 0.2,
  -- After authentication, which names the consumer, and just before APISIX's own limits.
  priority = 1004,
  -- A route's settings replace those of a global rule.
  run_policy = "prefer_route",
  schema = {
    type = "object",
    properties = {
      host = { type = "string", default = defaults.host },
      port = { type = "integer", default = defaults.port, minimum = 1, maximum = 65535 },
      token = { type = "string" },
      timeout_ms = { type = "integer", default = defaults.timeout_ms, minimum = 1 },
      on_failure = { type = "string", default = defaults.on_failure, enum = { "allow", "deny" } },
      cost = { type = "integer", default = defaults.cost, minimum = 0, maximum = 2 ^ 53 },
    },
    encrypt_fields = { "token" },
  },
  header_filter = sluicegate.header_filter,
  log = sluicegate.log,
}

function plugin.check_schema(conf)
  for name in pairs(conf) do
    -- APISIX keeps notes of its own in the settings, under names that start with `_`.
    if not plugin.schema.properties[name] and tostring(name):sub(1, 1) ~= "_" then
      return false, "unknown option " .. name
    end
  end
  return core.schema.check(plugin.schema, conf)
end

-- The plugin may be in several global rules and on a consumer too, and a retry runs `before_proxy` again.
local function check_once(conf, ctx)
  if ctx.sluicegate_checked then
    return
  end
  ctx.sluicegate_checked = true
  return sluicegate.check(conf, {
    consumer = ctx.consumer_name,
    route = ctx.var.route_name or ctx.var.route_id,
    service = ctx.var.service_name or ctx.var.service_id,
  }, core.request.get_remote_client_ip(ctx))
end

-- Up to 3.16, APISIX finishes its global rules before it lists the route's plugins in `ctx.plugins`.
local function route_has_yet_to_authenticate(ctx)
  if ctx.conf_type ~= "global_rule" or ctx.plugins or ctx.consumer_name or not ctx.matched_route then
    return false
  end
  for name in pairs(ctx.matched_route.value.plugins or {}) do
    local other = package.loaded["apisix.plugins." .. name]
    if other and other.type == "auth" then
      return true
    end
  end
  return false
end

function plugin.access(conf, ctx)
  if not route_has_yet_to_authenticate(ctx) then
    return check_once(conf, ctx)
  end
end

-- APISIX first calls this at the end of the access phase, where sockets still work.
plugin.before_proxy = check_once

return plugin
