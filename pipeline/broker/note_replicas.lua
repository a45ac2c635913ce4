-- Notes how many replicas there are. As a script, it runs on a full Redis too.

call('HSET', prefix .. 'waiting', 'replicas', args.count)
