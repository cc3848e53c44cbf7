apiVersion: platform.example.com/v1
kind: Greeting
metadata:
  name: guestbook
spec:
  text: {{ quote .Values.greeting }}
