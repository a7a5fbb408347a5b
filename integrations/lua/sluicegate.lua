-- A sluicegate client for nginx's Lua module, and so for OpenResty, Kong and APISIX. It speaks RESP over
-- kept-alive connections and needs no other library.
--
-- Call `access` (or `check`) in the access phase, and `header_filter`, `body_filter` and `log` in theirs.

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

local POLL_SECONDS = 0.001

-- Tickets can end only after the response, so a client's next request, on any worker, could find its last
-- one still counted. This holds each client's latest ticket from just before the response's last byte until
-- it has ended. Kong and APISIX always declare a dictionary for short-lived locks.
local ending = ngx.shared.sluicegate or ngx.shared.kong_locks or ngx.shared["lrucache-lock"]

-- Each checked request's `headers` and open `tickets`. An internal redirect gives a request a new ngx.ctx, but
-- nginx keeps the old one, and so the entry here, until the request ends.
local states = setmetatable({}, { __mode = "v" })

local function request_key()
  return ngx.var.connection .. ":" .. ngx.var.connection_requests
end

-- The state that this request had before an internal redirect, if any.
local function redirected_state()
  return ngx.req.is_internal() and not ngx.is_subrequest and states[request_key()]
end

local function state_field(name)
  local state = ngx.ctx.sluicegate or redirected_state()
  return state and state[name]
end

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

local function grpc_type(content_type)
  return (content_type or ""):match("^application/grpc[%w+-]*")
end

local function refuse(status, body)
  local grpc = grpc_type(ngx.var.content_type)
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

local function ending_key(ip)
  return "sluicegate:" .. ip
end

local function mark_ending(tickets)
  if ending then
    -- The mark expires, since nginx drops a timer when too many are running.
    ending:safe_set(ending_key(tickets.ip), tickets[1].ticket, option(tickets[1].options, "timeout_ms") / 1000)
  end
end

local function await_ending(options, ip)
  local key = ending_key(ip)
  local ticket = ending and ending:get(key)
  local deadline = ngx.now() + option(options, "timeout_ms") / 1000
  while ticket and ending:get(key) == ticket and ngx.now() < deadline do
    ngx.sleep(POLL_SECONDS)
  end
end

local function set_quota_headers()
  local headers = state_field("headers") or {}
  for position = 1, #headers, 2 do
    ngx.header[headers[position]] = headers[position + 1]
  end
end

--- Sets the response's quota headers, in place of any of the same names from the upstream.
function sluicegate.header_filter()
  set_quota_headers()
  local tickets = state_field("tickets")
  if not tickets then
    return
  end
  tickets.length = tonumber(ngx.header["Content-Length"])
  if tickets.length == 0 or ngx.status == 204 or ngx.status == 304 or ngx.req.get_method() == "HEAD" then
    mark_ending(tickets)
  end
end

--- Notices the last bytes of a response that has tickets. It changes nothing.
function sluicegate.body_filter()
  local tickets = state_field("tickets")
  if not tickets then
    return
  end
  -- A client that knows the length does not wait for the end of the stream.
  tickets.length = tickets.length and tickets.length - #ngx.arg[1]
  if ngx.arg[2] or tickets.length == 0 then
    mark_ending(tickets)
  end
end

--- Decides the current request, sets the response's quota headers and waits for the request's turn.
-- After an internal redirect, a request that was decided goes ahead.
-- @param options any of DEFAULTS, and `token`
-- @param attributes names and values beyond those that sluicegate reads from the request, or nil
-- @param ip the client's address; by default $remote_addr
-- @return nothing if the request may go ahead, else the status and body to refuse it with
function sluicegate.check(options, attributes, ip)
  local state = ngx.ctx.sluicegate
  if not state then
    if redirected_state() then
      return
    end
    state = {}
    ngx.ctx.sluicegate, states[request_key()] = state, state
  end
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

  await_ending(options, ip)
  local reply = call(options, command)
  if not reply then
    if option(options, "on_failure") == "allow" then
      return
    end
    return refuse(503, '{"error":"the rate limiter is unavailable"}')
  end
  local status, wait_ms, ticket, body, headers = unpack(reply)
  state.headers = headers
  set_quota_headers()
  if status ~= 200 then
    return refuse(status, body)
  end
  if ticket then
    state.tickets = state.tickets or { ip = ip }
    table.insert(state.tickets, { options = options, ticket = ticket, start = ngx.now() + wait_ms / 1000 })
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

-- The response's status in the words of SG.DONE, from which the server tells the outcome.
local function response_status()
  local var = ngx.var
  if ngx.status ~= 200 or not grpc_type(var.sent_http_content_type) then
    -- At a gateway every 5xx is an error.
    return { "HTTP", tostring(ngx.status == 501 and 500 or ngx.status) }
  end
  -- Every gRPC response has the status 200, and says how it went in its head or else its trailers.
  local code = var.sent_http_grpc_status or var.upstream_trailer_grpc_status or ""
  return code:match("^%d%d?$") and { "GRPC", code } or { "UNSTATED" }
end

local function end_tickets(_, tickets, status, finish)
  for _, open in ipairs(tickets) do
    local command = { "SG.DONE", open.ticket, unpack(status) }
    command[#command + 1] = string.format("%.0f", math.max(finish - open.start, 0) * 1000)
    call(open.options, command)
  end
  local key = ending_key(tickets.ip)
  if ending and ending:get(key) == tickets[1].ticket then
    ending:delete(key)
  end
end

--- Ends the current request's tickets by the response's status.
function sluicegate.log()
  local tickets = state_field("tickets")
  if not tickets or tickets.are_ending then
    return
  end
  tickets.are_ending = true
  -- A client that gave up has had no last byte.
  mark_ending(tickets)
  -- The log phase has no sockets.
  local started, cause = ngx.timer.at(0, end_tickets, tickets, response_status(), ngx.now())
  if not started then
    ngx.log(ngx.ERR, "sluicegate: a ticket stays open until its hold ends: ", cause)
  end
end

return sluicegate
