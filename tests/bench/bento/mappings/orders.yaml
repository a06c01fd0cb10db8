# The twin of filters/orders.jq.
pipeline:
  processors:
    - mutation: |
        meta row_minute = @accessKey + this.timestamp.slice(0, 16)
        meta row_entity = @accessKey + this.timestamp.slice(0, 4) + this.userId
        meta row_key = this.timestamp + this.messageId
        root = {
          "eventId": this.messageId,
          "event": this.event.lowercase(),
          "entityType": "user",
          "entityId": this.userId,
          "targetEntityType": "item",
          "targetEntityId": this.properties.sku,
          "properties": {
            "order": this.properties.order,
            "total": this.properties.price * this.properties.quantity,
            "currency": this.properties.currency,
            "page": this.context.page.path,
          },
          "eventTime": this.timestamp,
          "creationTime": now(),
        }
