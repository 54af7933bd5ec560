# A scheduler that is already running and admits only clients with a certificate.
kind: scheduler
address: tls://scheduler.example.org:8786
tls:  # relative to this file
  ca_file: certificates/ca.pem
  cert: certificates/client.pem
  key: certificates/client.key
wait_seconds: 600  # for a first worker
