-- Stand-ins for Kong 3.9 and for APISIX 3.13 and 3.18, as far as the plugins meet them. The
-- consumer is whoever X-Consumer names, and the client's address is X-Real-Ip if there is one.

local hosts = { kong = {} }

local function client_ip()
  return ngx.var.http_x_real_ip or ngx.var.remote_addr
end

local function respond(status, body)
  ngx.status = status
  ngx.print(body)
  return ngx.exit(status)
end

local function with_defaults(conf, fields)
  for name, field in pairs(fields) do
    conf[name] = conf[name] or field.default
  end
  return conf
end

package.loaded["kong.db.schema.typedefs"] = { protocols_http = { type = "set" } }
rawset(_G, "kong", {
  client = {
    get_forwarded_ip = client_ip,
    get_consumer = function()
      return ngx.var.http_x_consumer and { id = "c-1", username = ngx.var.http_x_consumer }
    end,
  },
  router = {
    get_route = function() return { id = "r-1", name = "checkout" } end,
    get_service = function() return { id = "s-1" } end,
  },
  response = {
    exit = function(status, body)
      -- Kong answers in gRPC's terms only if the response's type, or else the request's, is gRPC.
      local kind = ngx.header["Content-Type"] or ngx.var.content_type or ""
      if kind:find("^application/grpc") and status == 429 then
        ngx.header["grpc-status"] = ngx.header["grpc-status"] or 8
      end
      return respond(status, body)
    end,
  },
})

function hosts.kong.access(conf)
  local fields = {}
  for _, field in ipairs(require("kong.plugins.sluicegate.schema").fields[2].config.fields) do
    local name, definition = next(field)
    fields[name] = definition
  end
  for name in pairs(conf) do
    assert(fields[name], "unknown field " .. name)
  end
  return require("kong.plugins.sluicegate.handler"):access(with_defaults(conf, fields))
end

function hosts.kong.header_filter()
  require("kong.plugins.sluicegate.handler"):header_filter({})
end

function hosts.kong.body_filter()
  require("kong.plugins.sluicegate.handler"):body_filter({})
end

function hosts.kong.log()
  require("kong.plugins.sluicegate.handler"):log({})
end

package.loaded["apisix.core"] = {
  request = { get_remote_client_ip = client_ip },
  -- JSON Schema lets unknown names pass.
  schema = { check = function(schema, conf) return with_defaults(conf, schema.properties) end },
}

package.loaded["apisix.plugins.key-auth"] = {
  type = "auth",
  rewrite = function(_, ctx)
    ctx.consumer_name = ngx.var.http_x_consumer
    if ngx.var.http_x_consumer == "nobody" then
      return 401, "unknown key"
    end
  end,
}

-- It answers by itself, as APISIX's plugin of this name does, and runs before sluicegate on a route.
package.loaded["apisix.plugins.mocking"] = {
  access = function()
    if ngx.var.uri == "/mock" then
      return 202, "mocked"
    end
  end,
}

-- The built-in list, which APISIX keeps and hands out each time that it reads config.yaml.
local defaults = { plugins = { "key-auth", "mocking" } }
package.loaded["apisix.cli.file"] = { read_yaml_conf = function() return defaults end }

local runner = {}
package.loaded["apisix.plugin"] = runner

function runner.run_plugin(phase, plugins, ctx)
  for position = 1, #plugins, 2 do
    local handler = plugins[position][phase]
    if handler then
      local status, body = handler(plugins[position + 1], ctx)
      if status then
        return respond(status, body)
      end
    end
  end
end

-- Those plugins that APISIX has loaded and `settings` names, each followed by its settings.
local function filter(settings, route_settings)
  local plugins = {}
  for _, name in ipairs(require("apisix.cli.file").read_yaml_conf().plugins) do
    local plugin = require("apisix.plugins." .. name)
    if settings[name] and not (plugin.run_policy == "prefer_route" and route_settings[name]) then
      table.insert(plugins, plugin)
      table.insert(plugins, settings[name])
    end
  end
  return plugins
end

local function run_global_rules(phase, ctx)
  ctx.conf_type = "global_rule"
  for _, conf in ipairs(ctx.global_rules) do
    runner.run_plugin(phase, filter({ sluicegate = conf }, ctx.matched_route.value.plugins), ctx)
  end
  ctx.conf_type = "route"
end

local function run_everywhere(phase)
  local ctx = ngx.ctx.api_ctx
  run_global_rules(phase, ctx)
  runner.run_plugin(phase, ctx.plugins or {}, ctx)
end

--- APISIX with key-auth and mocking on its one route.
-- @param place gives, for the test's options, the plugin's settings in each global rule and on the route
function hosts.apisix_with(minor_version, place)
  require("sluicegate.apisix")
  require("apisix.plugins.sluicegate").init()
  local function access(options)
    local global, on_route = place(options)
    local plugins = { ["key-auth"] = {}, mocking = {}, sluicegate = on_route }
    local ctx = {
      global_rules = global,
      matched_route = { value = { plugins = plugins } },
      var = { route_id = "r-1", route_name = "checkout", service_id = "s-1" },
    }
    ngx.ctx.api_ctx = ctx
    assert(require("apisix.plugins.sluicegate").check_schema(on_route or global[1]))
    if minor_version < 17 then
      run_global_rules("access", ctx)
    end
    ctx.plugins = filter(plugins, {})
    runner.run_plugin("rewrite", ctx.plugins, ctx)
    if minor_version >= 17 then
      run_global_rules("access", ctx)
    end
    runner.run_plugin("access", ctx.plugins, ctx)
  end
  return {
    access = access,
    header_filter = function() run_everywhere("header_filter") end,
    body_filter = function() run_everywhere("body_filter") end,
    log = function() run_everywhere("log") end,
  }
end

hosts.apisix = hosts.apisix_with(18, function(options) return {}, options end)

return hosts
