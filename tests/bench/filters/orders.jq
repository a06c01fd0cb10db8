# The twin of bento/mappings/orders.yaml.
{
  senderId: .messageId,
  event: (.event | ascii_downcase),
  entityType: "user",
  entityId: .userId,
  targetEntityType: "item",
  targetEntityId: .properties.sku,
  properties: {
    order: .properties.order,
    total: (.properties.price * .properties.quantity),
    currency: .properties.currency,
    page: .context.page.path
  },
  eventTime: .timestamp
}
