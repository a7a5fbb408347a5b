-- A sluicegate client for nginx's Lua module, and so for OpenResty, Kong and APISIX. It speaks RESP over
-- kept-alive connections and needs no other library.
--
-- Call `access` (or `check`) in the access phase, and `header_filter` and `log` in theirs.

local semaphore = require("ngx.semaphore")

local sluicegate = {}

sluicegate.DEFAULTS = {
  host = "127.0.0.1",
  port = 7401,
  -- For each of connecting, sending and reading. Twice what a node waits for its own store.
  timeout_ms = 100,
  -- "allow" or "deny" the request when sluicegate does not answer.
  on_failure = "allow",
  cost = 1,
}

local IDLE_MS = 60000
local POOL_SIZE = 64
-- The most that the server takes as one argument. A longer one must not count as a failure, or padding
-- a request would get it past the limits.
local ARGUMENT_BYTES_MAX = 65536
local GRPC_STATUS = { [400] = 3, [429] = 8, [431] = 8, [503] = 14 }

-- For each client address, a semaphore that is posted when this worker has ended its latest tickets.
-- The values are weak, since nginx drops a timer when too many are running.
local ending = setmetatable({}, { __mode = "v" })

local function option(options, name)
  return options[name] or sluicegate.DEFAULTS[name]
end

local function encode(command)
  local parts = { "*", #command, "\r\n" }
  for _, argument in ipairs(command) do
    parts[#parts + 1] = { "$", #argument, "\r\n", argument, "\r\n" }
  end
  return parts
end

-- Returns one reply, in which RESP's nil is false; or nil and the cause.
local function receive(socket)
  local line, cause = socket:receive()
  if not line then
    return nil, cause
  end
  local kind, text = line:sub(1, 1), line:sub(2)
  local number = tonumber(text)
  if kind == "+" then
    return text
  elseif kind == ":" and number then
    return number
  elseif kind == "$" and number then
    if number < 0 then
      return false
    end
    text, cause = socket:receive(number + 2)
    return text and text:sub(1, -3), cause
  elseif kind == "*" and number then
    local items = {}
    for position = 1, number do
      items[position], cause = receive(socket)
      if items[position] == nil then
        return nil, cause
      end
    end
    return items
  end
  return nil, kind == "-" and text or "the reply is not RESP; is this sluicegate's --resp address?"
end

local function exchange(socket, command)
  local sent, cause = socket:send(encode(command))
  if not sent then
    return nil, cause
  end
  return receive(socket)
end

-- Never retries: a check that is sent again is charged again.
local function call(options, command)
  local host, port, token = option(options, "host"), option(options, "port"), options.token
  local socket = ngx.socket.tcp()
  socket:settimeout(option(options, "timeout_ms"))
  local pool = "sluicegate:" .. host .. ":" .. port .. ":" .. (token and ngx.md5(token) or "")
  local reply, cause = socket:connect(host, port, { pool = pool, pool_size = POOL_SIZE })
  if reply and token and socket:getreusedtimes() == 0 then
    reply, cause = exchange(socket, { "AUTH", token })
  end
  if reply then
    reply, cause = exchange(socket, command)
  end
  if reply then
    socket:setkeepalive(IDLE_MS)
  else
    -- In the pool, it would hand a late reply to the next request.
    socket:close()
    ngx.log(ngx.ERR, "sluicegate at ", host, ":", port, ": ", cause)
  end
  return reply
end

local function header_lines()
  local lines = {}
  for name, values in pairs(ngx.req.get_headers(0)) do
    for _, value in ipairs(type(values) == "table" and values or { values }) do
      lines[#lines + 1] = name .. ":" .. value
    end
  end
  return table.concat(lines, "\n")
end

local function refuse(status, body)
  local grpc = (ngx.var.content_type or ""):match("^application/grpc[%w+-]*")
  ngx.header["Content-Type"] = grpc or "application/json"
  if not grpc then
    return status, body
  end
  -- A gRPC client reads a refusal from the headers of a response that has no body.
  ngx.header["grpc-status"] = GRPC_STATUS[status]
  ngx.header["grpc-message"] = body:gsub("[%%%c\127-\255]", function(byte)
    return string.format("%%%02X", byte:byte())
  end)
  ngx.header["Content-Length"] = 0
  return status, ""
end

--- Sets the response's quota headers, in place of any of the same names from the upstream.
function sluicegate.header_filter()
  local headers = ngx.ctx.sluicegate_headers or {}
  for position = 1, #headers, 2 do
    ngx.header[headers[position]] = headers[position + 1]
  end
end

--- Decides the current request, sets the response's quota headers and waits for the request's turn.
-- @param options any of DEFAULTS, and `token`
-- @param attributes names and values beyond those that sluicegate reads from the request, or nil
-- @param ip the client's address; by default $remote_addr
-- @return nothing if the request may go ahead, else the status and body to refuse it with
function sluicegate.check(options, attributes, ip)
  local var = ngx.var
  ip = ip or var.remote_addr
  local command = {
    "SG.HTTP", string.format("%.0f", option(options, "cost")),
    ngx.req.get_method(), var.request_uri, var.host, ip, header_lines(),
  }
  for name, value in pairs(attributes or {}) do
    command[#command + 1] = name
    command[#command + 1] = tostring(value)
  end
  for _, argument in ipairs(command) do
    if #argument > ARGUMENT_BYTES_MAX then
      return refuse(431, '{"error":"the request\'s headers are too large"}')
    end
  end

  -- Tickets end after the response, so a client's next request could find its last one still counted.
  local ended = ending[ip]
  if ended then
    ended:wait(option(options, "timeout_ms") / 1000)
  end
  local reply = call(options, command)
  if not reply then
    if option(options, "on_failure") == "allow" then
      return
    end
    return refuse(503, '{"error":"the rate limiter is unavailable"}')
  end
  local status, wait_ms, ticket, body, headers = unpack(reply)
  ngx.ctx.sluicegate_headers = headers
  sluicegate.header_filter()
  if status ~= 200 then
    return refuse(status, body)
  end
  if ticket then
    local open = ngx.ctx.sluicegate_tickets or { ip = ip }
    open[#open + 1] = { options = options, ticket = ticket, start = ngx.now() + wait_ms / 1000 }
    ngx.ctx.sluicegate_tickets = open
  end
  if wait_ms > 0 then
    ngx.sleep(wait_ms / 1000)
  end
end

--- As `check`, but sends the refusal itself.
function sluicegate.access(options, attributes)
  local status, body = sluicegate.check(options, attributes)
  if status then
    ngx.status = status
    ngx.header["Content-Length"] = #body
    ngx.print(body)
    return ngx.exit(status)
  end
end

local function end_tickets(_, tickets, outcome, finish, ended)
  for _, open in ipairs(tickets) do
    local latency_ms = string.format("%.0f", math.max(finish - open.start, 0) * 1000)
    call(open.options, { "SG.DONE", open.ticket, outcome, latency_ms })
  end
  if ending[tickets.ip] == ended then
    ending[tickets.ip] = nil
  end
  -- A negative count is the number of requests that wait.
  ended:post(1 - ended:count())
end

--- Ends the current request's tickets. A status of 500 or above counts as an error.
function sluicegate.log()
  local tickets = ngx.ctx.sluicegate_tickets
  if not tickets then
    return
  end
  ngx.ctx.sluicegate_tickets = nil
  local outcome, ended = ngx.status >= 500 and "ERROR" or "OK", semaphore.new()
  -- The log phase has no sockets.
  local started, cause = ngx.timer.at(0, end_tickets, tickets, outcome, ngx.now(), ended)
  if started then
    ending[tickets.ip] = ended
  else
    ngx.log(ngx.ERR, "sluicegate: a ticket stays open until its hold ends: ", cause)
  end
end

return sluicegate
