# Add these two settings to the `apisix` section of APISIX's conf/config.yaml, and restart it.
#
# Do not add a `plugins` list: it replaces the built-in one, which turns every other plugin off,
# authentication included. The hook adds sluicegate to the plugins that APISIX loads already.
apisix:
  extra_lua_path: /opt/sluicegate/lua/?.lua
  lua_module_hook: sluicegate.apisix
