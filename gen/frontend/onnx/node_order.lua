-- Topologically sorts the nodes of an ONNX graph that its outputs depend on.
local List = require("gen.support.list")

local function collect_inputs(node, names)
  List.extend(names, node.inputs)
  for _, attribute in ipairs(node.attributes) do
    local body = attribute.value
    if type(body) == "table" and body.nodes then
      local referenced_names, is_local = List.slice(body.outputs, 1), List.to_set(List.pluck(body.inputs, "name"))
      for _, subgraph_node in ipairs(body.nodes) do
        collect_inputs(subgraph_node, referenced_names)
        for _, name in ipairs(subgraph_node.outputs) do
          is_local[name] = true
        end
      end
      for _, name in ipairs(referenced_names) do
        names[#names + 1] = not (is_local[name] or body.initialisers[name]) and name or nil
      end
    end
  end
  return names
end

local function find_producers(body)
  local producers = {}
  for _, node in ipairs(body.nodes) do
    for _, name in ipairs(node.outputs) do
      producers[name] = name ~= "" and List.extend(producers[name] or {}, { node }) or nil
    end
  end
  return producers
end

-- Depth-first search with an explicit stack, since a chain can contain every node of the model. Ignores back edges.
local function sort_topologically(roots, list_parents)
  local sorted, is_visited, stack = {}, {}, { { parents = roots, next = 1 } }
  while #stack > 0 do
    local top = stack[#stack]
    local parent = top.parents[top.next]
    top.next = top.next + 1
    if not parent then
      sorted[#sorted + 1], stack[#stack] = top.node, nil
    elseif not is_visited[parent] then
      is_visited[parent], stack[#stack + 1] = true, { node = parent, parents = list_parents(parent), next = 1 }
    end
  end
  return sorted
end

---Nodes that are already in order keep that order.
---@param body OnnxGraph
---@param outputs string[]
---@return OnnxNode[]
local function sort_nodes(body, outputs)
  local producers = find_producers(body)
  local function list_producers(names)
    local nodes = {}
    for _, name in ipairs(names) do
      List.extend(nodes, producers[name] or {})
    end
    return nodes
  end
  local function list_parents(node)
    return list_producers(collect_inputs(node, {}))
  end
  local is_live = List.to_set(sort_topologically(list_producers(outputs), list_parents))
  return sort_topologically(
    List.filter(body.nodes, function(node)
      return is_live[node]
    end),
    list_parents
  )
end

return sort_nodes
