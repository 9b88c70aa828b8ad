-- Detaches a consumer, which abandons what it holds.
--
-- ARGV[3]  the consumer's number

check_session()
return reply(close_consumer(client .. ':' .. ARGV[3]))
