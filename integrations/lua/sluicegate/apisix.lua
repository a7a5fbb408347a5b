-- APISIX's `lua_module_hook`: adds sluicegate to the plugins that APISIX would load without it. A `plugins`
-- list in config.yaml cannot do that, since it replaces the built-in one, authentication included.

local file = require("apisix.cli.file")

local read = file.read_yaml_conf

function file.read_yaml_conf(...)
  local conf, cause = read(...)
  if not conf then
    return nil, cause
  end
  for _, name in ipairs(conf.plugins) do
    if name == "sluicegate" then
      return conf
    end
  end
  table.insert(conf.plugins, "sluicegate")
  return conf
end
