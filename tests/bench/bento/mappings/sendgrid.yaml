pipeline:
  processors:
    - unarchive:
        format: json_array
    - mutation: |
        let time = this.timestamp.ts_format("2006-01-02T15:04:05.000Z", "UTC")
        meta row_minute = @accessKey + $time.slice(0, 16)
        meta row_entity = @accessKey + $time.slice(0, 4) + this.email
        meta row_key = $time + this.sg_event_id
        root = {
          "eventId": this.sg_event_id,
          "event": this.event,
          "entityType": "user",
          "entityId": this.email,
          "targetEntityType": "message",
          "targetEntityId": this.sg_message_id,
          "properties": this,
          "eventTime": $time,
          "creationTime": now(),
        }
