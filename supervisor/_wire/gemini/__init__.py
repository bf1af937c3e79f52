"""Gemini's own API: `generateContent` and `streamGenerateContent`, also as Vertex AI serves them."""
