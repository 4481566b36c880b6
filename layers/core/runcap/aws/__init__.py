"""AWS's services: DynamoDB, the delay queue, the topic and the secret."""
