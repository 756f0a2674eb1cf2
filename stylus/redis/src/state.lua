-- All that a shard does to its state. A server runs each call with nothing in between.
--
--   stylus:{NAME}:head    version, owner, writes, begun, ended, checkpoint
--   stylus:{NAME}:SCOPE   the state: a hash for each key group, 0 to 127, and 255 for the shard's own keys
--   stylus:{NAME}:undo    for each key changed since the checkpoint: 'v' and its value there, or '-' if it had none
--
-- The checkpoint's state is the scopes with `undo` laid over them. Every hash but the head has the field '', so it
-- exists until the server loses it, and only `take` makes it again.
--
-- `writes` counts the owner's writes, and each call says what it should be. So the owner learns of any write that was
-- lost, and a write that is sent twice is made once.
--
-- A change first adds one to `begun`, and last sets `ended` to the sum. They differ if it failed halfway, which a server
-- does not take back. They also differ if a power cut ended the server's file within a change: Redis skips that part
-- when it starts, but leaves it in the file, and applies it at the start after that.
--
-- The answer is 'done' and a result, 'taken' and the owner, or 'lost' and what.

local LAST_GROUP, OWN = 127, 255
local ANSWER_BYTES, UNDONE_KEYS, LISTED_KEYS = 1048576, 1024, 256
-- A value of pieces is reported each time it doubles, from this size on.
local FOLD_BYTES = 512

local call, head = redis.call, KEYS[1]
local prefix = head:sub(1, -#'head' - 1)
local undo = prefix .. 'undo'
local operation, caller, expected = ARGV[1], ARGV[2], tonumber(ARGV[3])
local owner, writes, begun, ended = unpack(call('HMGET', head, 'owner', 'writes', 'begun', 'ended'))
local torn = begun ~= ended
local tag = (owner or '') .. ' ' .. (writes or '')
local EVICTED = { 'lost', "some of this shard's keys" }

local names = {}
local function hash_of(key)
    local scope = key:byte(1)
    names[scope] = names[scope] or prefix .. scope
    return names[scope]
end

local function all_hashes()
    local all = { undo, prefix .. OWN }
    for group = 0, LAST_GROUP do
        all[#all + 1] = prefix .. group
    end
    return all
end

local function is_whole()
    local all = all_hashes()
    return not torn and call('EXISTS', unpack(all)) == #all
end

if operation == 'look' then
    local version, checkpoint = unpack(call('HMGET', head, 'version', 'checkpoint'))
    return { 'done', { version, tag, checkpoint, is_whole() and 1 or 0 } }
end

if operation == 'take' then
    local seen, keeps, version = ARGV[4], ARGV[5] == '1', ARGV[6]
    if owner == caller then
        return { 'done', 1 }
    elseif tag ~= seen then
        return { 'done', 0 }
    elseif not keeps then
        local all = all_hashes()
        -- A full server refuses only a script's first write, and never one that deletes.
        call('HDEL', head, 'checkpoint')
        local change = call('HINCRBY', head, 'begun', 1)
        call('UNLINK', unpack(all))
        for _, hash in ipairs(all) do
            call('HSET', hash, '', '')
        end
        call('HSET', head, 'begun', change, 'ended', change)
    end
    call('HSET', head, 'version', version, 'owner', caller, 'writes', 0)
    return { 'done', 1 }
end

if not owner then
    return { 'lost', "this shard's state" }
elseif owner ~= caller then
    return { 'taken', owner }
end
local is_repeat = tonumber(writes) == expected + 1 and (operation == 'write' or operation == 'undo')
if torn or (tonumber(writes) ~= expected and not is_repeat) then
    return { 'lost', "this shard's latest writes" }
end

if operation == 'read' then
    local values, bytes = {}, 0
    for at = 4, #ARGV do
        local value = call('HGET', hash_of(ARGV[at]), ARGV[at])
        values[at - 3], bytes = value, bytes + (value and #value or 0)
        if bytes >= ANSWER_BYTES then
            break
        end
    end
    for _, hash in pairs(names) do
        if call('EXISTS', hash) == 0 then
            return EVICTED
        end
    end
    return { 'done', values }
end

if not is_whole() then
    return EVICTED
elseif operation == 'check' then
    return { 'done', 0 }
elseif operation == 'list' then
    local cursor, fields = unpack(call('HSCAN', prefix .. ARGV[4], ARGV[5], 'COUNT', LISTED_KEYS))
    local keys = {}
    for at = 1, #fields, 2 do
        if fields[at] ~= '' then
            keys[#keys + 1] = fields[at]
        end
    end
    return { 'done', { cursor, keys } }
end

local function counted(change)
    if not is_repeat then
        local number = call('HINCRBY', head, 'begun', 1)
        change()
        call('HINCRBY', head, 'writes', 1)
        call('HSET', head, 'ended', number)
    end
end

if operation == 'undo' then
    counted(function()
        local fields = call('HRANDFIELD', undo, UNDONE_KEYS, 'WITHVALUES')
        for at = 1, #fields, 2 do
            local key, old = fields[at], fields[at + 1]
            if key ~= '' then
                if old == '-' then
                    call('HDEL', hash_of(key), key)
                else
                    call('HSET', hash_of(key), key, old:sub(2))
                end
                call('HDEL', undo, key)
            end
        end
    end)
    return { 'done', call('HLEN', undo) - 1 }
end

local checkpoint, kinds, long = ARGV[4], ARGV[5], {}
local APPEND, DELETE = ('ad'):byte(1, 2)
counted(function()
    -- With no checkpoint to go back to, the next owner starts from nothing.
    local may_undo = checkpoint == '' and call('HEXISTS', head, 'checkpoint') == 1
    for index = 1, #kinds do
        local kind, key, value = kinds:byte(index), ARGV[4 + 2 * index], ARGV[5 + 2 * index]
        local hash = hash_of(key)
        local old = (may_undo or kind == APPEND) and call('HGET', hash, key)
        if may_undo then
            call('HSETNX', undo, key, old and 'v' .. old or '-')
        end
        if kind == APPEND and old then
            value = old .. value
            if #value >= FOLD_BYTES and select(2, math.frexp(#value)) > select(2, math.frexp(#old)) then
                long[#long + 1] = index - 1
            end
        end
        if kind == DELETE then
            call('HDEL', hash, key)
        else
            call('HSET', hash, key, value)
        end
    end
    if checkpoint ~= '' then
        call('UNLINK', undo)
        call('HSET', undo, '', '')
        call('HSET', head, 'checkpoint', checkpoint)
    end
end)
return { 'done', long }
