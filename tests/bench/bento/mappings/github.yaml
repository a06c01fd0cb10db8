pipeline:
  processors:
    - mutation: |
        let id = metadata("X-Github-Delivery")
        let time = now()
        let user = this.sender.id.string()
        meta row_minute = @accessKey + $time.slice(0, 16)
        meta row_entity = @accessKey + $time.slice(0, 4) + $user
        meta row_key = $time + $id
        root = {
          "eventId": $id,
          "event": metadata("X-Github-Event") + "." + this.action,
          "entityType": "user",
          "entityId": $user,
          "targetEntityType": "repository",
          "targetEntityId": this.repository.id.string(),
          "properties": this,
          "eventTime": $time,
          "creationTime": $time,
        }
