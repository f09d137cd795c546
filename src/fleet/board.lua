-- The common start of the scripts in redis.rs, which store a cluster's fleet tip (the log position
-- that all nodes read at) in Redis. It loads the state, deletes expired reports and defines
-- helpers. redis.rs appends one operation, and then `return snapshot()`.
--
-- KEYS[1] is a hash with these fields:
--   epoch      a random value that identifies this hash, and so shows if it was lost and recreated
--   tip        the fleet tip, if it has been set
--   <node id>  "from to lease_end": the node can answer from the positions from..to inclusive,
--              and this report is valid until lease_end, in milliseconds on Redis's clock
-- ARGV[1] is the epoch to use if the hash has none. The operation's own arguments follow it.
local key, time = KEYS[1], redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
redis.call('HSETNX', key, 'epoch', ARGV[1])
-- The key expires after a day without use, so that a cluster that is gone leaves nothing behind.
redis.call('EXPIRE', key, 86400)

-- `live` maps a node to its unexpired report. A report's `left` is the rest of its lease, in ms.
local epoch, tip, live = nil, nil, {}
local fields = redis.call('HGETALL', key)
for i = 1, #fields, 2 do
  local name, value = fields[i], fields[i + 1]
  if name == 'epoch' then
    epoch = value
  elseif name == 'tip' then
    tip = tonumber(value)
  else
    local from, to, lease_end = string.match(value, '(%d+) (%d+) (%d+)')
    if tonumber(lease_end) > now then
      live[name] = { from = tonumber(from), to = tonumber(to), left = lease_end - now }
    else
      redis.call('HDEL', key, name)
    end
  end
end

local function has(report, position)
  return report.from <= position and position <= report.to
end

-- Takes the tip as text and stores that text, so that Lua's number formatting cannot alter it.
local function set_tip(text)
  tip = tonumber(text)
  redis.call('HSET', key, 'tip', text)
end

local function withdraw(node)
  live[node] = nil
  redis.call('HDEL', key, node)
end

-- The reply of every script. A missing tip is `false`, because `nil` would end the array.
local function snapshot()
  local reports = {}
  for node, report in pairs(live) do
    table.insert(reports, { node, report.from, report.to, report.left })
  end
  return { epoch, tip or false, reports }
end
