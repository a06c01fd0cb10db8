pipeline:
  processors:
    - mutation: |
        meta row_minute = @accessKey + this.timestamp.slice(0, 16)
        meta row_entity = @accessKey + this.timestamp.slice(0, 4) + this.userId
        meta row_key = this.timestamp + this.messageId
        root = {
          "eventId": this.messageId,
          "event": this.type,
          "entityType": "user",
          "entityId": this.userId,
          "properties": {"event": this.event, "properties": this.properties, "context": this.context},
          "eventTime": this.timestamp,
          "creationTime": now(),
        }
