"""Routes an n8n's credentials and HTTP nodes through the gate, and back, with the user's own key for n8n."""
