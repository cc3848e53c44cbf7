apiVersion: platform.example.com/v1
kind: Greeting
metadata:
  name: welcome
spec:
  text: Welcome to the platform.
