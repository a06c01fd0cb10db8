authenticator: PasswordAuthenticator
authorizer: CassandraAuthorizer
client_encryption_options:
  enabled: true
  optional: false
  store_type: PKCS12
  keystore: "@SECRETS@/server.p12"
  keystore_password: "@PASSWORD@"
