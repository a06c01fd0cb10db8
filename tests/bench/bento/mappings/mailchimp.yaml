pipeline:
  processors:
    - mapping: |
        let form = content().string().parse_form_url_encoded()
        let id = uuid_v4()
        let time = $form.fired_at.replace_all(" ", "T") + ".000Z"
        root = {
          "eventId": $id,
          "event": $form.type,
          "entityType": "user",
          "entityId": $form."data[id]",
          "targetEntityType": "list",
          "targetEntityId": $form."data[list_id]",
          "properties": {
            "email": $form."data[email]",
            "email_type": $form."data[email_type]",
            "ip_opt": $form."data[ip_opt]",
            "ip_signup": $form."data[ip_signup]",
            "merges": {
              "EMAIL": $form."data[merges][EMAIL]",
              "FNAME": $form."data[merges][FNAME]",
              "LNAME": $form."data[merges][LNAME]",
              "INTERESTS": $form."data[merges][INTERESTS]",
              "COUPON": $form."data[merges][COUPON]",
            },
          },
          "eventTime": $time,
          "creationTime": now(),
        }
        meta row_minute = @accessKey + $time.slice(0, 16)
        meta row_entity = @accessKey + $time.slice(0, 4) + $form."data[id]"
        meta row_key = $time + $id
