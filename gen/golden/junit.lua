-- Formats the findings of `golden check` as JUnit XML.
local List = require("gen.support.list")
local xml = require("pl.xml")

-- XML cannot represent most control characters or invalid UTF-8, so these become `?`.
local function escape_xml(text)
  text = text:gsub("[\0-\8\11\12\14-\31]", "?"):gsub("\xEF\xBF[\xBE\xBF]", "?")
  return xml.xml_escape(utf8.len(text) and text or (text:gsub("[\128-\255]", "?")))
end

local function format_test_case(finding)
  local details = escape_xml(finding.details or "")
  return ('    <testcase classname="%s" name="%s">%s</testcase>\n'):format(
    escape_xml(finding.kernel),
    finding.subject,
    finding.fails and ('<failure message="%s">%s</failure>'):format(escape_xml(finding.summary), details)
      or finding.details and ("<system-out>%s\n%s</system-out>"):format(escape_xml(finding.summary), details)
      or ""
  )
end

---@param spec string
---@param findings Finding[]
---@return string
local function format_junit(spec, findings)
  local failures = List.filter(findings, function(finding)
    return finding.fails
  end)
  local counts = ('tests="%d" failures="%d" errors="0"'):format(#findings, #failures)
  return table.concat({
    '<?xml version="1.0" encoding="UTF-8"?>\n',
    ('<testsuites %s>\n  <testsuite name="%s" %s>\n'):format(counts, escape_xml(spec), counts),
    table.concat(List.map(findings, format_test_case)),
    "  </testsuite>\n</testsuites>\n",
  })
end

return format_junit
