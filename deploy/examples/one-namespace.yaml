# credkeeper confined to the namespace team-a, with Roles alone.
target:
  namespace: team-a

tokenCleaner:
  namespace: team-a

# The secure port would need cluster-wide permission, to have its callers checked.
serving:
  securePort: 0
  plainPort: 8080
