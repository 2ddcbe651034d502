# Teaches Argo CD the health of Nodeward's kinds:
#   kubectl -n argocd patch configmap argocd-cm --patch-file manifests/argocd/health.yaml
# One script serves all kinds. It needs none of Lua's optional libraries.
data:
  resource.customizations.health.work.open-cluster-management.io_ManifestWork: &script |
    local status = obj.status or {}
    local unanswered = { status = "Progressing", message = "waiting for an answer to this generation" }

    -- The condition of that type, unless it speaks of an earlier spec.
    local function condition(type)
      for _, each in ipairs(status.conditions or {}) do
        local generation = each.observedGeneration or obj.metadata.generation
        if each.type == type and generation == obj.metadata.generation then return each end
      end
    end

    -- `byReason` gives the health for some reasons. Otherwise True is Healthy, and the rest is `otherwise`.
    local function judge(found, otherwise, byReason)
      if found == nil then return unanswered end
      local health = byReason[found.reason or ""] or (found.status == "True" and "Healthy" or otherwise)
      return { status = health, message = found.message or found.reason or "" }
    end

    -- What the hub keeps from an agent has a status that may be old.
    local function withheld()
      local delivered = condition("nodeward.dev/Delivered")
      if delivered == nil or delivered.status == "True" then return nil end
      return judge(delivered, "Degraded", {
        Paused = "Suspended", AgentDisconnected = "Progressing", WaitingForDependency = "Progressing",
        NodeNotEnrolled = "Progressing", GroupNotFound = "Progressing", OtherFinalizers = "Progressing",
      })
    end

    local function volume()
      local ready = condition("Ready")
      if ready ~= nil and status.phase == "Failed" then return judge(ready, "Degraded", {}) end
      return withheld() or judge(ready, "Progressing", { NotEnoughSpace = "Degraded", ResizeFailed = "Degraded" })
    end

    local checks = { LVMLogicalVolume = volume, LVMLogicalVolumeSnapshot = volume }

    function checks.ManifestWork()
      local applied = withheld() or judge(condition("Applied"), "Degraded", {})
      if applied.status ~= "Healthy" then return applied end
      -- Open Cluster Management's own agent says only whether the objects exist.
      return judge(condition("nodeward.dev/Healthy") or condition("Available"), "Progressing", { Failed = "Degraded" })
    end

    function checks.LVMVolumeGroup()
      local applied = judge(condition("VGConfigurationApplied"), "Degraded", {
        Creating = "Progressing", Updating = "Progressing",
      })
      if applied.status == "Degraded" then return applied end
      local ready = judge(condition("Ready"), status.phase == "NotReady" and "Degraded" or "Progressing", {})
      return ready.status == "Healthy" and applied or ready
    end

    function checks.NodeMaintenance()
      return judge(condition("Ready"), "Progressing", { RequestorFailed = "Degraded" })
    end

    function checks.NodeAgent()
      if (obj.spec or {}).desiredState ~= "Delete" then return judge(condition("Connected"), "Degraded", {}) end
      if status.observedState == "Deleted" then return { status = "Healthy", message = "the node is retired" } end
      return { status = "Progressing", message = "the node is being retired" }
    end

    function checks.NodePool()
      local running = judge(condition("Running"), "Degraded", {
        Paused = "Suspended", Starting = "Progressing", Restarting = "Progressing",
      })
      if running.status ~= "Healthy" then return running end
      local conflict, groups = condition("NodeConflict"), condition("VolumeGroupsReady")
      if conflict ~= nil and conflict.status == "True" then return { status = "Degraded", message = conflict.message } end
      if groups == nil or groups.status == "True" then return running end
      return judge(groups, "Degraded", { Pending = "Progressing", NotEnrolled = "Progressing" })
    end

    function checks.NodeRollout()
      return judge(condition("RolledOut"), "Degraded", {
        Progressing = "Progressing", Deleting = "Progressing", Paused = "Suspended", PoolPaused = "Suspended",
        StepPaused = "Progressing", AwaitingPromotion = "Suspended", Undoing = "Progressing",
      })
    end

    function checks.BackupStore()
      return judge(condition("Ready"), "Degraded", {})
    end

    function checks.BackupPolicy()
      local ready = judge(condition("Ready"), "Degraded", { Suspended = "Suspended", NoClaims = "Healthy" })
      local backups = condition("UpToDate")
      if ready.status ~= "Healthy" or backups == nil or backups.status == "True" then return ready end
      return judge(backups, "Degraded", {})
    end

    -- A backup that has succeeded can still be found damaged.
    local function once()
      local hasEnded = status.phase == "Succeeded" or status.phase == "Failed"
      return judge(condition("Ready"), hasEnded and "Degraded" or "Progressing", {})
    end
    checks.VolumeBackup, checks.VolumeMove = once, once

    function checks.MaintenancePolicy()
      local reboots = condition("RebootsProgressing")
      if reboots ~= nil and reboots.reason == "Stopped" then return judge(reboots, "Degraded", {}) end
      return judge(condition("Ready"), "Degraded", {})
    end

    return checks[obj.kind]()
  resource.customizations.health.storage.deckhouse.io_LVMVolumeGroup: *script
  resource.customizations.health.storage.deckhouse.io_LVMLogicalVolume: *script
  resource.customizations.health.storage.deckhouse.io_LVMLogicalVolumeSnapshot: *script
  resource.customizations.health.maintenance.nvidia.com_NodeMaintenance: *script
  resource.customizations.health.nodeward.dev_NodeAgent: *script
  resource.customizations.health.nodeward.dev_NodePool: *script
  resource.customizations.health.nodeward.dev_NodeRollout: *script
  resource.customizations.health.nodeward.dev_BackupStore: *script
  resource.customizations.health.nodeward.dev_BackupPolicy: *script
  resource.customizations.health.nodeward.dev_VolumeBackup: *script
  resource.customizations.health.nodeward.dev_VolumeMove: *script
  resource.customizations.health.nodeward.dev_MaintenancePolicy: *script
