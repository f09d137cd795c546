-- The start of every step's script. KEYS[1] is a hash: `epoch`, `tip`, and for each node
-- "from to until". ARGV[1] is the epoch to begin if there is none, and the step's own follow.
local key, time = KEYS[1], redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
redis.call('HSETNX', key, 'epoch', ARGV[1])
-- So that a cluster which is gone leaves nothing behind.
redis.call('EXPIRE', key, 86400)

local epoch, tip, live = nil, nil, {}
local fields = redis.call('HGETALL', key)
for at = 1, #fields, 2 do
  local name, value = fields[at], fields[at + 1]
  if name == 'epoch' then
    epoch = value
  elseif name == 'tip' then
    tip = tonumber(value)
  else
    local from, to, ends = string.match(value, '(%d+) (%d+) (%d+)')
    if tonumber(ends) > now then
      live[name] = { from = tonumber(from), to = tonumber(to), left = ends - now }
    else
      redis.call('HDEL', key, name)
    end
  end
end

local function has(report, position)
  return report.from <= position and position <= report.to
end

local function set_tip(text)
  tip = tonumber(text)
  redis.call('HSET', key, 'tip', text)
end

local function withdraw(node)
  live[node] = nil
  redis.call('HDEL', key, node)
end

local function sheet()
  local reports = {}
  for node, report in pairs(live) do
    table.insert(reports, { node, report.from, report.to, report.left })
  end
  return { epoch, tip or false, reports }
end
