cluster_name: hookmill-local
num_tokens: 1
partitioner: org.apache.cassandra.dht.Murmur3Partitioner
endpoint_snitch: SimpleSnitch
listen_address: 127.0.0.1
rpc_address: 127.0.0.1
native_transport_port: @PORT@
storage_port: @STORAGE_PORT@
seed_provider:
  - class_name: org.apache.cassandra.locator.SimpleSeedProvider
    parameters:
      - seeds: "127.0.0.1:@STORAGE_PORT@"
commitlog_sync: periodic
commitlog_sync_period: 10000ms
# Tests drop many keyspaces, and nobody wants them back.
auto_snapshot: false
