local core = require("apisix.core")
local runner = require("apisix.plugin")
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
  body_filter = sluicegate.body_filter,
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

-- The plugin may be in several global rules and on a consumer too.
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
  local route = ctx.matched_route and ctx.matched_route.value
  if ctx.conf_type ~= "global_rule" or ctx.plugins or ctx.consumer_name or not route or route.script then
    return false
  end
  for name in pairs(route.plugins or {}) do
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
  ctx.sluicegate_postponed = ctx.sluicegate_postponed or conf
end

-- Puts a global rule's settings before the route's plugins, which is where APISIX 3.17 runs them. The
-- list is the request's own, and alternates plugins and their settings.
local function join(plugins, conf)
  for position = 1, #plugins, 2 do
    if plugins[position].name == plugin.name then
      return
    end
  end
  table.insert(plugins, 1, conf)
  table.insert(plugins, 1, plugin)
end

-- APISIX calls no global plugin between a route's authentication and its other plugins, which may answer.
local run_plugin = runner.run_plugin

function plugin.init()
  function runner.run_plugin(phase, plugins, ctx)
    if phase == "access" and ctx.sluicegate_postponed and plugins == ctx.plugins then
      join(plugins, ctx.sluicegate_postponed)
    end
    return run_plugin(phase, plugins, ctx)
  end
end

function plugin.destroy()
  runner.run_plugin = run_plugin
end

return plugin
