-- Notes that this node has carried out an erasure. As a script, it runs on a full Redis too.

call('HSET', prefix .. 'heeded', node, args.at)
